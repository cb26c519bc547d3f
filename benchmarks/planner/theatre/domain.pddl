; A small touring theatre, as its stage hand sees it. Model-written.
(define (domain theatre)
  (:requirements :strips :typing :negative-preconditions)
  (:types place item device - object
          floor store - place
          mic notice steps - item)
  (:constants foyer stage - floor
              storeroom - store
              booth yard - place
              key cash-box broom bulb - item
              spotlight house-lights sound-desk - device)
  (:predicates (at ?p - place) (locked ?p - place) (swept ?p - floor)
               (kept-in ?i - item ?p - place) (taken ?i - item) (holding ?i - item)
               (working ?d - device) (switched-on ?d - device)
               (generator-running) (ladder-up) (plugged-in ?m - mic) (tested ?m - mic)
               (music-played) (curtain-up) (hung ?n - notice) (box-office-open) (tickets-sold)
               (bell-rung) (audience-in))

  (:action go-to
    :parameters (?p - place)
    :precondition (and (not (at ?p)) (not (locked ?p)))
    :effect (and (not (at foyer)) (not (at stage)) (not (at booth)) (not (at yard))
                 (not (at storeroom)) (at ?p)))
  (:action take
    :parameters (?i - item ?p - place)
    :precondition (and (at ?p) (kept-in ?i ?p) (not (taken ?i)))
    :effect (and (taken ?i) (holding ?i)))
  (:action unlock
    :parameters (?s - store)
    :precondition (and (at yard) (holding key) (locked ?s))
    :effect (not (locked ?s)))
  (:action lock
    :parameters (?s - store)
    :precondition (and (at yard) (holding key) (not (locked ?s)))
    :effect (locked ?s))
  (:action sweep
    :parameters (?f - floor)
    :precondition (and (at ?f) (holding broom))
    :effect (swept ?f))
  (:action set-up
    :parameters (?l - steps)
    :precondition (and (at stage) (holding ?l))
    :effect (and (ladder-up) (not (holding ?l))))
  (:action replace-spotlight-bulb
    :parameters ()
    :precondition (and (at stage) (ladder-up) (holding bulb) (not (generator-running)))
    :effect (and (working spotlight) (not (holding bulb))))
  (:action start-generator
    :parameters ()
    :precondition (and (at yard) (not (generator-running)))
    :effect (generator-running))
  (:action stop-generator
    :parameters ()
    :precondition (and (at yard) (generator-running) (not (switched-on spotlight))
                       (not (switched-on house-lights)) (not (switched-on sound-desk)))
    :effect (not (generator-running)))
  (:action switch-on
    :parameters (?d - device)
    :precondition (and (at booth) (generator-running) (working ?d) (not (switched-on ?d)))
    :effect (switched-on ?d))
  (:action switch-off
    :parameters (?d - device)
    :precondition (and (at booth) (switched-on ?d))
    :effect (not (switched-on ?d)))
  (:action plug-in
    :parameters (?m - mic)
    :precondition (and (at stage) (holding ?m))
    :effect (and (plugged-in ?m) (not (holding ?m))))
  (:action test
    :parameters (?m - mic)
    :precondition (and (at stage) (plugged-in ?m) (switched-on sound-desk))
    :effect (tested ?m))
  (:action play-music
    :parameters ()
    :precondition (and (at booth) (switched-on sound-desk))
    :effect (music-played))
  (:action raise-curtain
    :parameters ()
    :precondition (and (at stage) (not (curtain-up)))
    :effect (curtain-up))
  (:action lower-curtain
    :parameters ()
    :precondition (and (at stage) (curtain-up))
    :effect (not (curtain-up)))
  (:action hang
    :parameters (?n - notice)
    :precondition (and (at foyer) (holding ?n))
    :effect (and (hung ?n) (not (holding ?n))))
  (:action open-box-office
    :parameters ()
    :precondition (and (at foyer) (holding cash-box))
    :effect (and (box-office-open) (not (holding cash-box))))
  (:action sell-tickets
    :parameters ()
    :precondition (and (at foyer) (box-office-open))
    :effect (tickets-sold))
  (:action ring-bell
    :parameters ()
    :precondition (at foyer)
    :effect (bell-rung))
  (:action admit-audience
    :parameters ()
    :precondition (and (at foyer) (tickets-sold) (switched-on house-lights) (not (audience-in)))
    :effect (audience-in)))
